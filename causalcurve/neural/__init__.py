"""Networks and their training. The only user of torch, so methods import it when they first train."""

from causalcurve.errors import import_extra

import_extra("torch", "torch")
