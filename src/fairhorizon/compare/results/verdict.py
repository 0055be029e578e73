"""What a study shows at one time, in plain words."""

from collections import defaultdict
from typing import TYPE_CHECKING

from fairhorizon.compare.results.standings import Standings
from fairhorizon.compare.results.statistics import MIN_STARTS

if TYPE_CHECKING:
    from fairhorizon.compare.results.results import Results

_CLAIMS = {
    "better": "It is better than {}.",
    "tie": "It ties with {}.",
    "cannot tell": "These starts cannot tell it from {}.",
}


def verdict(results: "Results", standings: Standings, target: float | None) -> str:
    """Who leads at `target`, over whom that lead is clear, and who is not ranked."""
    labels = [entry["method"] for entry in results.manifest["entries"]]
    members = standings.group(target)
    ranked = [number for number in members if not standings.objections[number]]
    when = f"At {1e3 * target:.3g} ms a step" if target else "With each method as it is set"
    if not ranked:
        sentences = [f"{when}, no method can be ranked."]
    elif len(ranked) == 1:
        sentences = [f"{when}, only {labels[ranked[0]]} can be ranked."]
    else:
        leader, *others = ranked
        found = defaultdict(list)
        for other in others:
            found[standings.difference(leader, other)["verdict"]].append(labels[other])
        sentences = [f"{when}, {labels[leader]} has the best mean return."]
        sentences += [claim.format(_listed(found[k])) for k, claim in _CLAIMS.items() if found[k]]
        if found["cannot tell"] and len(standings.best) < MIN_STARTS:
            sentences.append(f"An interval needs at least {MIN_STARTS} starts.")
    barred = [f"{labels[n]} ({'; '.join(standings.objections[n])})" for n in members[len(ranked) :]]
    return " ".join([*sentences, *([f"Not ranked: {_listed(barred)}."] if barred else [])])


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
