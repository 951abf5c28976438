"""An agent that runs on has receipts for things that a restored database has forgotten."""


def test_output_that_the_database_forgot_is_asked_for_again(node, submit, api):
    job_id = submit()
    node.start_jobs()
    node.write(job_id, b"one ")
    node.report()

    node.write(job_id, b"two ")
    node.message()  # taken by the database that was lost
    node.write(job_id, b"three")
    (receipt,) = node.report().receipts
    assert receipt.log_offset == 4

    node.write(job_id, b"two three", offset=receipt.log_offset)
    node.report()
    assert api.get(f"/api/v1/jobs/{job_id}/log/").json()["text"] == "one two three"
