"""Names of `runner.releases` in dlm 1.0 that nothing uses any more."""

import re

PASSWORD = re.compile(r"(?<=://)[^/\s:@]*:([^/\s@]+)@")
