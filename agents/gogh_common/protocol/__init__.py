"""What a node and the server say to each other. Both sides import this module.

The agent POSTs a `Report` to `REPORT_PATH` and gets back a `DesiredState`, one at a time. It also
long-polls `WAIT_PATH?revision=N`, which answers `{"revision": M}` once the node's desired state is
no longer at revision N, or after `LONG_POLL_S`. Both carry `Authorization: Bearer NODE_TOKEN`. A
new node POSTs a `Handshake` to `JOIN_PATH` with an invitation's token, and gets a `JoinReply`.
Where the server allows it, a `Heartbeat` to `HEARTBEAT_PATH` stands for a report with no news.

Messages hold state, not commands, and counters only grow, so repeating or losing one is harmless.
They hold no wall-clock times, so a node's clock may be wrong.

Both sides must have the same `PROTOCOL_VERSION`, and each checks it before it reads the rest of a
message. Raise it whenever a message changes. `Assignment`, `SpeedSample` and `AccountEnergy` are
also stored on nodes, so their new fields need defaults.
"""

from gogh_common.protocol.desired_state import *  # noqa: F403
from gogh_common.protocol.handshake import *  # noqa: F403
from gogh_common.protocol.heartbeat import *  # noqa: F403
from gogh_common.protocol.report import *  # noqa: F403

REPORT_PATH = "/api/v1/agent/report/"
HEARTBEAT_PATH = "/api/v1/agent/heartbeat/"
WAIT_PATH = "/api/v1/agent/wait/"
JOIN_PATH = "/api/v1/agent/join/"
# With a job's credential, this gives the snapshot of its directory, in pieces.
SNAPSHOT_PATH = "/api/v1/snapshots/own/"
LONG_POLL_S = 20.0
# An agent waits this long for an answer, beside the time of a long poll. When all the nodes of a
# large site have news at once, the last report waits for all the others.
ANSWER_TIMEOUT_S = 25.0
ONLY_OBSERVING = "its agent only observes"
# The unit of a speed that is read from the GPUs' counters.
TRAFFIC_UNIT = "GB moved"
# A display, or the driver itself, can keep an unused GPU this busy.
UNUSED_PERCENT = 2
# Once this share of a shared GPU's memory is in use, the later of its jobs has to leave.
SHARED_MEMORY_LIMIT = 0.97

MAX_LOG_BYTES_PER_REPORT = 1024 * 1024
# Of a longer log, node and server keep the start and the end.
LOG_HEAD_BYTES = 16 * 1024 * 1024
LOG_TAIL_BYTES = 16 * 1024 * 1024
