"""A model: `tfbench run spiral:small`."""

from tfbench_core import Family, ModelSpec, Scenario, hookimpl


@hookimpl
def register_families():
    widths = {"small": 16, "large": 512}
    runs = [Scenario(name=name, options={"width": width}) for name, width in widths.items()]
    return [Family(name="spiral", description="Classify points in a plane", scenarios=runs)]


@hookimpl
def build_model(scenario):
    import keras

    hidden = keras.layers.Dense(scenario.options["width"], activation="tanh")
    return ModelSpec(
        model=keras.Sequential([keras.Input((2,)), hidden, keras.layers.Dense(2)]),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        optimizer=keras.optimizers.Adam(0.01),
    )
