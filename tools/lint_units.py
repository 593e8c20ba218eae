"""lint_units.py BUILD joins each target's sources into a file of BUILD/lint, and prints their paths, largest first."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

NOT_OURS = re.compile(r"_pch|/generated/|/site-packages/")


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    units: dict[str, list[dict[str, str]]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if NOT_OURS.search(entry["file"]) or not source.read_text().strip():
            continue
        target = re.findall(r"CMakeFiles/(\w+)\.dir", entry["command"])[-1]
        alone = source.name in ("exports.cc", "text.cc")  # Their CMakeLists.txt say why.
        units[source.name if alone else target + source.suffix.replace(".cxx", ".cc")].append(entry)

    (build / "lint").mkdir(exist_ok=True)
    commands = []
    for name, entries in sorted(units.items(), key=lambda unit: -len(unit[1])):
        file, first = build / "lint" / name, entries[0]
        file.write_text("".join(f'#include "{entry["file"]}"\n' for entry in entries))
        command = re.sub(r" -Xclang -include(-pch)? -Xclang \S+", "", first["command"]).replace(
            first["file"], str(file)
        )
        commands.append({"directory": first["directory"], "command": command, "file": str(file)})
    (build / "lint/compile_commands.json").write_text(json.dumps(commands))
    print(*(command["file"] for command in commands), sep="\n")


if __name__ == "__main__":
    main()
