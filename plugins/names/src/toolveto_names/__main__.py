"""`python -m toolveto_names`: fetch and convert the model now, so that no call has to wait."""

import sys

from toolveto import PluginError
from toolveto_names import person_name

try:
    print(f"The model is ready, in {person_name.load().folder}")
except PluginError as error:
    sys.exit(f"error: {error}.")
