import pytest

import fairhorizon as fh
from small_problems import linear
from study_tools import Gain, line


def test_labels_tell_namesakes_apart_and_idle_is_added_once():
    labels = list(fh.Study(line(), [Gain(0.1), Gain(0.2), lambda x: x, lambda x: -x]).methods)
    assert labels == ["Gain (gain=0.1)", "Gain (gain=0.2)", "policy", "policy #2", "Idle"]
    assert list(fh.Study(line(), {"off": fh.Idle()}).methods) == ["off"]
    assert list(fh.Study(line(), {"Idle": Gain()}).methods) == ["Idle", "Idle #2"]


def test_a_label_never_states_an_effort_that_the_study_sets():
    methods = [fh.NMPC(10), fh.NMPC(30, "ipopt")]
    study = fh.Study(linear(), methods, seconds_per_step=[1e-3])
    assert not any("horizon" in label for label in study.methods)
    with pytest.raises(ValueError, match="but for their horizon"):
        fh.Study(linear(), [fh.NMPC(10), fh.NMPC(30)], seconds_per_step=[1e-3])
