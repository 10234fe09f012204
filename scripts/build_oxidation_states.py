"""Write featurize/data/oxidation_states.json from pymatgen's tables.

python scripts/build_oxidation_states.py
"""

import json
from importlib.resources import files
from pathlib import Path

from monty.serialization import loadfn
from pymatgen.core import Element, Species

TARGET = Path(__file__).parents[1] / "featurize" / "data" / "oxidation_states.json"


def main() -> None:
    counted = loadfn(str(files("pymatgen.core") / "icsd_bv.yaml"))["occurrence"]
    occurrences = {Species.from_str(name): count for name, count in counted.items()}
    lines = []
    for element in map(Element.from_Z, range(1, 119)):
        states = element.icsd_oxidation_states or element.common_oxidation_states
        counts = {state: occurrences.get(Species(element.symbol, state), 0) for state in states}
        lines.append(f'"{element.symbol}": {json.dumps(counts)}')
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
