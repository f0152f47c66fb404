"""A PythonForce is saved as a pickle, and OpenMM crashes the process if that cannot be loaded."""

import pickle
import pickletools
import re

from adaptive_fs.errors import InputError, one_line

_FUNCTION = re.compile(r"""<Force\s(?=[^>]*type=["']PythonForce)[^>]*\bfunction=["'](\w*)""")
_MEND = (
    "define its function in a module that is installed, or on PYTHONPATH, wherever the campaign "
    "runs"
)


def require_loadable(xml: str) -> None:
    """Refuse a serialized System whose PythonForce this process or a worker could not load."""
    for code in _FUNCTION.findall(xml) if "PythonForce" in xml else ():
        try:
            pickled = bytes.fromhex(code)
            words = (str(argument) for _, argument, _ in pickletools.genops(pickled))
            in_script = any(word.partition(" ")[0] == "__main__" for word in words)
            if not in_script:
                pickle.loads(pickled)
        except Exception as error:
            raise InputError(
                f"the System's PythonForce cannot be loaded ({one_line(error)}); {_MEND}"
            ) from None
        if in_script:
            raise InputError(
                "the System's PythonForce is defined in a script or notebook (__main__), which "
                f"workers cannot import; {_MEND}, and make the System again"
            )
