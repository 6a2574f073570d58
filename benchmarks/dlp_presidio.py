"""Times Presidio's pattern recognisers for dlp.py, which starts this in Presidio's environment.

Each line that it reads names recognisers and a text. It answers with the seconds that they took.
"""

import importlib
import json
import sys
import time

NAMES = ("CreditCard", "Email", "Iban", "Ip", "Phone", "UsSsn")


def main() -> None:
    # Presidio's check of a domain would otherwise fetch the list of public suffixes.
    tldextract = importlib.import_module("tldextract")
    vars(tldextract)["extract"] = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    module = importlib.import_module("presidio_analyzer.predefined_recognizers")
    recognisers = {name: getattr(module, f"{name}Recognizer")() for name in NAMES}
    for line in sys.stdin:
        names, text = json.loads(line)
        start = time.perf_counter()
        for recogniser in map(recognisers.__getitem__, names):
            recogniser.analyze(text, recogniser.supported_entities, None)
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
