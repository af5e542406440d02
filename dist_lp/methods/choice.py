"""Which method a version has."""

from dist_lp.config.propagation import AUTO
from dist_lp.methods.base import Method
from dist_lp.methods.blended import chosen_for
from dist_lp.methods.classes import Classes
from dist_lp.methods.pu.method import Positives
from dist_lp.model.version import Version
from dist_lp.propagation.state import LabelState


def method_of(version: Version) -> Method:
    if version.kind == "pu":
        return Positives(version)
    if version.solve.class_names and version.solve.method == AUTO:  # and nothing was chosen yet
        from dist_lp.methods.named import Named

        return Named(version, _from_labels)
    if LabelState.of(version).unlabelled:
        from dist_lp.methods.unlabelled import Unlabelled

        return Unlabelled(version, _from_labels)
    return _from_labels(version)


def _from_labels(version: Version) -> Method:
    if version.solve.numeric:
        from dist_lp.methods.numbers import Numbers

        return Numbers(version)
    if version.solve.multi_label:
        from dist_lp.methods.tags import Tags

        return Tags(version)
    return chosen_for(version) if version.asked_method == AUTO else Classes(version)
