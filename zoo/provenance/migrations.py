"""Reads the sources and verdicts that release 0.3.0 recorded.

That release stored digests of riskzoo's own code where later ones store behavior versions. Its code
is version 1 of every component.
"""

from collections.abc import Mapping
from typing import Any

FIRST_VERSION = "1"
# Every result of 0.3.0 has these sources.
SHARED_DIGESTS = {
    "package:zoo": "6258419d0d078b70",
    "package:zoo.agents": "acf0be85017da84d",
    "package:zoo.data": "98cd753573929525",
    "package:zoo.envs": "67e81c6858a6e8de",
    "package:zoo.networks": "a0e7cfd3f296dc64",
    "package:zoo.policy": "9a76476f3153b371",
    "package:zoo.risk": "506d01f05dca9091",
    "package:zoo.training": "bfd7d51fb4d7466c",
}
# A recorded dataset has these too.
RECORDING_DIGESTS = {
    "module:zoo.evaluation.drivers": "9ec7f7386e5261e1",
    "module:zoo.evaluation.episodes": "fee04333aac7fbb8",
    "module:zoo.evaluation.protocol": "82301f4d6c13600a",
    "module:zoo.evaluation.record": "b579f4009c1e593b",
    "module:zoo.evaluation.subjects": "9d2e077999305f4c",
    "module:zoo.evaluation.tabulated": "372a6f1969bdbaa2",
    "module:zoo.exact.events": "1410dc5acf71a1e9",
    "module:zoo.exact.law": "be0e17e1578b637e",
    "module:zoo.exact.limited": "67e40acf6a06a801",
    "module:zoo.exact.moments": "2c92fb0aed98027a",
    "module:zoo.exact.planner": "3c845cc4d13d01d6",
    "module:zoo.exact.solve": "59319012333bb421",
    "module:zoo.exact.tail": "1b25bea692201a7d",
}
# For each component, the source that shows that a result depends on it, and that source's digest.
MARKERS = {
    "dsac": ("package:zoo.agents.dsac", "cee24fcb24b6d094"),
    "linear": ("package:zoo.agents.linear", "8c07db7d107c538f"),
    "ppo": ("package:zoo.agents.ppo", "f04816ae0b8cba29"),
    "quantile": ("package:zoo.agents.quantile", "add124351bae5752"),
    "evaluation": ("package:zoo.evaluation", "a6b4ec8babcb0618"),
    "recording": ("module:zoo.evaluation.record", "b579f4009c1e593b"),
    "estimators": ("module:zoo.studies.estimators", "3ac3994f8aaca900"),
    "zoo/FourRooms-v0": ("task:zoo/FourRooms-v0", "bc783db9478cc3af"),
    "zoo/PuddleGrid-v0": ("task:zoo/PuddleGrid-v0", "65b32a1d7e8a94b7"),
    "zoo/PuddleWorld-v0": ("task:zoo/PuddleWorld-v0", "d5f670d6093e3547"),
    "zoo/Diagnosis-v0": ("task:zoo/Diagnosis-v0", "e01eedfb153f4173"),
    "zoo/Maintenance-v0": ("task:zoo/Maintenance-v0", "698b4e9d253208f6"),
    "zoo/Portfolio-v0": ("task:zoo/Portfolio-v0", "2d6cc59218f30f2a"),
    "zoo/TwoFlips-v0": ("task:zoo/TwoFlips-v0", "28bb8775a85db2c5"),
    "zoo/Hedging-v0": ("task:zoo/Hedging-v0", "338d605645851929"),
    "zoo/Execution-v0": ("task:zoo/Execution-v0", "e132e0b05c2c4898"),
}


def _is_riskzoo_code(name: str) -> bool:
    return name.startswith(("package:", "module:zoo.", "task:zoo/"))


def upgrade_sources(sources: Mapping[str, str]) -> dict[str, str]:
    """Return `sources` with behavior versions in place of the digests of riskzoo's code.

    Code that was not that of release 0.3.0 gets the version "unknown", so its results are stale.
    Sources that have behavior versions already are returned unchanged.
    """
    if "package:zoo" not in sources:
        return dict(sources)
    upgraded = {name: digest for name, digest in sources.items() if not _is_riskzoo_code(name)}
    has_user_code = any(name.startswith(("module:", "object:")) for name in upgraded)
    is_release = SHARED_DIGESTS.items() <= sources.items()
    for component, (marker, digest) in MARKERS.items():
        if marker in sources:
            is_known = is_release and sources[marker] == digest
            upgraded[f"behavior:{component}"] = FIRST_VERSION if is_known else "unknown"
    if has_user_code and "behavior:evaluation" in upgraded:
        upgraded["behavior:user-environments"] = FIRST_VERSION
    return upgraded


def downgrade_recording_sources(sources: Mapping[str, str]) -> dict[str, str]:
    """Return the sources of a recorded dataset as 0.3.0 wrote them, wherever the version is 1.

    Stored runs identify their dataset by a digest of this form, so they stay valid when it is
    recorded again by a later release.
    """
    downgraded = dict(sources)
    for component, (marker, digest) in MARKERS.items():
        if downgraded.get(f"behavior:{component}") == FIRST_VERSION:
            del downgraded[f"behavior:{component}"]
            downgraded[marker] = digest
            if component == "recording":
                downgraded |= SHARED_DIGESTS | RECORDING_DIGESTS
    return downgraded


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Withdraw a cost's bound that 0.3.0 took from episodes whose costs were all equal.

    Such an interval has no width, and so allows for no episode that was not observed.
    """
    cost = record.get("limits", {}).get("cost")
    if cost and "assumed_max" not in cost and cost["upper_bound"] == cost["estimate"]:
        cost |= {"upper_bound": None, "holds": False}
    return record
