"""Check a particle filter written in any language. docs/verify-files.md describes the files."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence

from smcref.verify import FAMILIES, FEATURES, check_files, export

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}  # 2 is a bad command or file

# Messages are worded for callers in Python. These patterns reword them for the command line.
AS_FLAGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"^(effort|seed|resampling|proposal|ess_threshold|false_alarm)(?= must )": (
        lambda match: "--" + match[1].replace("_", "-")
    ),
    r"raise `effort`": "export with a higher --effort",
    r"set unbiased=False": "pass --biased to check",
    r"`replay` finds": "a replay in the results file finds",
    r"since not declared: features=(\[.*\])": (
        lambda match: "unless you export with --features " + " ".join(re.findall(r"\w+", match[1]))
    ),
}


def with_flags(message: object) -> str:
    text = str(message)
    for pattern, replacement in AS_FLAGS.items():
        text = re.sub(pattern, replacement, text)
    return text


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m smcref.verify", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    add = commands.add_parser("export", help="write cases, noise and expected values").add_argument
    add("path", metavar="CASES", help="the JSON file to write")
    add("--families", nargs="+", required=True, choices=[*FAMILIES, "all"])
    add("--features", nargs="+", default=[], choices=[*FEATURES, "all"], help="optional inputs")
    add("--resampling", default="systematic", help="the scheme that replay assumes")
    add("--proposal", default="bootstrap", help="the regime proposal that replay assumes")
    add("--ess-threshold", type=float, default=1.0, help="replay resamples below this share of N")
    add("--effort", type=int, default=1, help="multiplies the work, to see smaller biases")
    add("--seed", type=int, default=0)

    codes = "Exit codes: 0 pass, 1 fail, 2 a malformed file or command, 3 inconclusive."
    add = commands.add_parser("check", help="judge a results file", epilog=codes).add_argument
    add("cases_path", metavar="CASES", help="the file that export wrote")
    add("results_path", metavar="RESULTS", help="the file that your filter wrote")
    add("--false-alarm", type=float, default=1e-3, help="for the whole run; by default 0.001")
    add("--biased", dest="unbiased", action="store_false", help="ask only for the right limit in N")

    options = vars(parser.parse_args(arguments))
    try:
        if options.pop("command") == "export":
            options |= {k: "all" for k in ("families", "features") if "all" in options[k]}
            export(**options)
            print(f"Wrote {options['path']}")
            return 0
        report = check_files(**options)
    except (OSError, ValueError) as error:
        print(f"error: {with_flags(error)}", file=sys.stderr)
        return 2
    print(with_flags(report))
    return EXIT_CODES[report.verdict]


if __name__ == "__main__":
    sys.exit(main())
