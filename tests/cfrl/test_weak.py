import gc
import inspect
import weakref

import pytest
from runs import open_grid

import cfrl
from cfrl.weak import enter_weakly, made_once


class Thing:
    pass


def test_a_result_is_made_once_for_each_owner_and_goes_with_it():
    make, first, second = made_once(lambda owner: Thing()), Thing(), Thing()
    assert make(first) is make(first) is not make(second)
    of_first, of_second = weakref.ref(make(first)), weakref.ref(make(second))
    del first
    assert (of_first(), of_second()) == (None, make(second))


def test_an_owner_for_which_nothing_was_made_goes_quietly():
    with pytest.raises(ZeroDivisionError):
        made_once(lambda owner: 1 / 0)(Thing())
    gc.collect()  # an error in a callback would be a warning, and so fail the test


def test_a_name_goes_with_its_object():
    table, thing = {}, Thing()
    enter_weakly(table, "name", thing)
    assert table["name"]() is thing
    del thing
    assert table == {}


@pytest.mark.parametrize("algorithm", ["compfedrl", "fedasynq"])
def test_a_run_ties_no_python_code_to_its_model_in_which_ctrl_c_would_be_lost(algorithm):
    mdp = open_grid(3)
    cfrl.run(mdp, algorithm=algorithm, agents=2, rounds=3)
    callbacks = [reference.__callback__ for reference in weakref.getweakrefs(mdp) if reference.__callback__]
    assert callbacks
    assert all(map(inspect.isbuiltin, callbacks))
