"""The limits on input and on requests.

Those on documents and answers are the executor's `Limits`. Those on ids and on what a Run holds are in `db`.
"""

MAX_TITLE_CHARACTERS = 1_000
MAX_TEXT_CHARACTERS = 200_000
MAX_METADATA_DEPTH = 32
MAX_ITEMS = 256
MAX_LEASE_SECONDS = 86_400
MAX_WAKES = 100
MAX_WAIT_SECONDS = 25
MAX_DELAY_SECONDS = 86_400
MAX_RETRY_DELAYS = 10

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 100

MAX_REQUEST_BYTES = 4 * 1024 * 1024
# Keys and values in a request's JSON. Each may take a hundred bytes of memory for the two that it was sent as.
MAX_JSON_VALUES = 300_000
REQUEST_SECONDS = 30
