"""Generate the synchronous `Client` from `AsyncClient`, so that the client's logic is written once.

python scripts/generate_sync_client.py [--check]
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
CLIENT_DIRECTORY = REPOSITORY_ROOT / "app" / "paretorec" / "client"
SOURCE_PATH = CLIENT_DIRECTORY / "async_client.py"
OUTPUT_PATH = CLIENT_DIRECTORY / "sync_client.py"
HEADER = (
    '# Generated from async_client.py by scripts/generate_sync_client.py. Do not edit.\n"""The synchronous client."""'
)
SUBSTITUTIONS = {
    r'(?s)\A""".*?"""': HEADER,
    r"An asyncio client, which tasks may share": "A synchronous client, which threads may share",
    r"\b(async|await) ": "",
    r"\bAsync(Client|Iterator)\b": r"\1",
    r"\b__a(enter|exit)__\b": r"__\1__",
    r"\baclose\b": "close",
    r"\bretry\.sleep_async\b": "time.sleep",
}
"""Regular expressions and their replacements, applied in order."""


def run_ruff(source: str, *arguments: str) -> str:
    """Return `source` as rewritten by the ruff command in `arguments`, under the project's configuration."""
    command = [sys.executable, "-m", "ruff", *arguments, "--quiet", "--stdin-filename", str(OUTPUT_PATH)]
    return subprocess.check_output(command, input=source, cwd=REPOSITORY_ROOT, encoding="utf-8")


def convert_to_sync(source: str) -> str:
    """Return the asynchronous module `source` as a formatted synchronous module."""
    for pattern, replacement in SUBSTITUTIONS.items():
        source = re.sub(pattern, replacement, source)
    return run_ruff(run_ruff(source, "check", "--select", "I,UP028", "--fix-only", "--unsafe-fixes"), "format")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the output is out of date")
    options = parser.parse_args()
    generated_source = convert_to_sync(SOURCE_PATH.read_text("utf-8"))
    if not options.check:
        OUTPUT_PATH.write_text(generated_source, "utf-8")
    elif OUTPUT_PATH.read_text("utf-8") != generated_source:
        sys.exit(f"{OUTPUT_PATH.name} is out of date. Run `python scripts/generate_sync_client.py`.")


if __name__ == "__main__":
    main()
