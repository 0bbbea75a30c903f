#!/usr/bin/env python3
"""Build the npm tarballs, the Composer archive and a plain archive from compiled executables.

scripts/with-tools scripts/build-packages.py OUTPUT_DIRECTORY linux-x64=target/release/redouble ...
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
PLATFORMS = ["linux-x64", "linux-arm64", "darwin-x64", "darwin-arm64"]


def create_package_directory(parent: Path, name: str, source: Path | None = None) -> Path:
    directory = parent / name
    if source:
        shutil.copytree(source, directory, ignore=shutil.ignore_patterns("tests"))
    directory.mkdir(exist_ok=True)
    for path in ROOT.glob("LICENSE-*"):
        shutil.copy(path, directory)
    return directory


def copy_executable(source: Path, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, directory / "redouble").chmod(0o755)


def update_manifest(path: Path, **fields: Any) -> None:
    manifest = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(manifest | {"version": VERSION} | fields, indent=2) + "\n")


def pack_npm(directory: Path, output_directory: Path) -> None:
    subprocess.run(
        ["npm", "pack", "--silent", "--pack-destination", output_directory], cwd=directory, check=True
    )


def build_platform_packages(platform: str, binary: Path, scratch: Path, output_directory: Path) -> None:
    name = f"redouble-{platform}"
    directory = create_package_directory(scratch, name)
    copy_executable(binary, directory)
    shutil.make_archive(str(output_directory / name), "gztar", directory)
    system, machine = platform.split("-")
    update_manifest(
        directory / "package.json",
        name=name,
        description=f"The redouble executable for {platform}",
        license="MIT OR Apache-2.0",
        os=[system],
        cpu=[machine],
        preferUnplugged=True,
    )
    pack_npm(directory, output_directory)


def build_npm_package(platforms: list[str], base_url: str, scratch: Path, output_directory: Path) -> None:
    source = ROOT / "packages/npm"
    directory = create_package_directory(scratch, "npm", source)
    subprocess.run(["tsc", "--project", source, "--outDir", directory / "types"], check=True)
    # A URL, unlike a version, cannot resolve to another author's package of the same name in a registry.
    dependencies = {f"redouble-{name}": f"{base_url}/redouble-{name}-{VERSION}.tgz" for name in platforms}
    update_manifest(directory / "package.json", optionalDependencies=dependencies)
    pack_npm(directory, output_directory)


def build_composer_package(
    binaries: dict[str, Path], base_url: str, scratch: Path, output_directory: Path
) -> None:
    directory = create_package_directory(scratch, "composer", ROOT / "packages/composer")
    for platform, binary in binaries.items():
        copy_executable(binary, directory / "libexec" / platform)
    update_manifest(directory / "composer.json")
    archive_name = f"redouble-composer-{VERSION}"
    shutil.make_archive(str(output_directory / archive_name), "zip", directory)
    # The index makes the directory of packages a Composer repository.
    manifest = json.loads((directory / "composer.json").read_text())
    manifest["dist"] = {"type": "zip", "url": f"{base_url}/{archive_name}.zip"}
    (output_directory / "packages.json").write_text(
        json.dumps({"packages": {manifest["name"]: {VERSION: manifest}}})
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument(
        "binaries", nargs="+", metavar="PLATFORM=PATH", help=f"PLATFORM: {', '.join(PLATFORMS)}"
    )
    parser.add_argument(
        "--base-url", help="where the packages will be published; by default the output directory"
    )
    args = parser.parse_args()
    binaries = {platform: Path(path) for platform, _, path in (arg.partition("=") for arg in args.binaries)}
    for platform, path in binaries.items():
        if platform not in PLATFORMS or not path.is_file():
            parser.error(f"{platform}={path} is not a known platform and an existing file")
    output_directory = args.output_directory.resolve()
    output_directory.mkdir(parents=True, exist_ok=True)
    base_url = args.base_url or output_directory.as_uri()
    with tempfile.TemporaryDirectory() as scratch:
        for platform, binary in binaries.items():
            build_platform_packages(platform, binary, Path(scratch), output_directory)
        build_npm_package(list(binaries), base_url, Path(scratch), output_directory)
        build_composer_package(binaries, base_url, Path(scratch), output_directory)


if __name__ == "__main__":
    main()
