"""The cluster form with two of each process, on one Postgres and one Redis."""

import secrets

from tests.support.stack import ClusterStack, free_port

SECOND = "-2"


class DoubledStack(ClusterStack):
    """The second of each has another GOGH_HOME, as on another machine."""

    def __init__(self, home, environment=None, *services):
        key = {"GOGH_SECRET_KEY": secrets.token_hex(32)}
        super().__init__(home, key | (environment or {}), *services)
        self.addresses = [self.address, f"127.0.0.1:{free_port()}"]

    def start(self):
        super().start()
        for name in list(self.processes):
            self.start_service(name + SECOND)
        first_url, self.url = self.url, f"http://{self.addresses[1]}"
        self.wait_until_serving()
        self.url = first_url

    def start_service(self, name):
        if not name.endswith(SECOND):
            return super().start_service(name)
        command = self._command_of(name.removesuffix(SECOND), self.addresses[1])
        return self.spawn(name, *command, environment={"GOGH_HOME": str(self.home / "second")})
