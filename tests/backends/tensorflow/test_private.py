from tfbench_core.backends.tensorflow import private


def test_which_shuffles_and_ops_differ_between_epochs(tf):
    rows = tf.data.Dataset.range(9)
    datasets = rows.shuffle(9), rows.shuffle(9, reshuffle_each_iteration=False), rows
    assert [private.reshuffles(private.stages(each)[0]) for each in datasets] == [
        True,
        False,
        False,
    ]
    ops = "RandomUniform", "AddV2", "a_functions_name"
    assert list(map(private.is_stateful, ops)) == [True, False, False]
