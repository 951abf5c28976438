"""Using a login link in a browser."""


def log_in(page, link):
    page.goto(link)
    with page.expect_navigation():
        page.get_by_role("button", name="Log in as").click()
