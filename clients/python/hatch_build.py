"""Adds the folder that STEPBOX_WHEEL_BIN names to the wheel, and tags the wheel by what its binary needs."""

import os
import platform
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MANYLINUX_LIBRARIES = ("ld-linux", "libc.", "libdl.", "libgcc_s.", "libm.", "libpthread.", "librt.", "libutil.")


def platform_tag(binary: Path) -> str:
    glibc_versions = []
    with binary.open("rb") as file:
        needs = ELFFile(file).get_section_by_name(".gnu.version_r")
        if not isinstance(needs, GNUVerNeedSection):
            raise ValueError(f"{binary} is not linked against glibc")
        for library, versions in needs.iter_versions():
            if not str(library.name).startswith(MANYLINUX_LIBRARIES):
                raise ValueError(f"{binary} needs {library.name}, which a manylinux wheel cannot count on")
            for version in versions:
                if version.name.startswith("GLIBC_2."):
                    glibc_versions.append(int(version.name.split(".")[1]))
    return f"manylinux_2_{max(glibc_versions)}_{platform.machine()}"


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = Path(os.environ["STEPBOX_WHEEL_BIN"])
        build_data["force_include"][str(folder)] = "stepbox_client/bin"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(folder / 'stepbox')}"
