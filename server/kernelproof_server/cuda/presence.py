"""Whether this machine has an NVIDIA GPU, asked without CUDA, which may be the very thing that is broken."""

import contextlib
import os
import subprocess
from pathlib import Path

_NVIDIA = "0x10de"
_DISPLAY_CONTROLLER = "0x03"  # the PCI class of a GPU, with or without a display
_NVIDIA_SMI_SECONDS = 20


def sign_of_gpu() -> str | None:
    """Where an NVIDIA GPU shows, or None if there is none or the user has hidden them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    for device_file in Path("/dev").glob("nvidia[0-9]*"):
        return str(device_file)
    for device in Path("/sys/bus/pci/devices").glob("*"):  # the only sign, where no driver is loaded
        with contextlib.suppress(OSError):
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            if vendor == _NVIDIA and kind.startswith(_DISPLAY_CONTROLLER):
                return f"PCI {device.name}"
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):  # the only sign under WSL
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=_NVIDIA_SMI_SECONDS).stdout
        if listed.startswith(b"GPU "):
            return "nvidia-smi lists it"
    return None
