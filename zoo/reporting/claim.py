"""A hypothesis that a study tests."""

from pydantic import PositiveFloat

from zoo.settings import Settings


class Claim(Settings):
    """The hypothesis that `share` times a metric in the row `lower` is below that in `higher`.

    Attributes:
        says: The claim in words, as the report shows it.
        of: The name of the metric.
        lower: The label of the row whose metric is claimed to be lower.
        higher: The label of the other row.
        share: The factor that multiplies the metric of `lower`.
        condition: The condition under which the claim is tested. The default is the unmodified
            environment, or every condition in a study of estimators.
    """

    says: str
    of: str
    lower: str
    higher: str
    share: PositiveFloat = 1.0
    condition: str = ""
