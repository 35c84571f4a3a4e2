import nbformat

CELLS = [
    "pip install nothing",
    "import asyncio, os\nos.mkdir('data')\nrun = 3",
    "cd data",
    "run",
    "await asyncio.sleep(0)\nassert os.getcwd().endswith('data')",
    "import keras, numpy as np\nmodel = keras.Sequential([keras.layers.Dense(1)])\n"
    "model.compile('sgd', 'mse')\nmodel.fit(np.ones((640, 2)), np.ones(640), epochs=run)",
]


def test_magics_without_a_percent_sign_and_await_run(tfbench):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    tfbench.write("train.ipynb", nbformat.writes(notebook))
    warnings = tfbench.run("train.ipynb", "--quick")["warnings"]
    assert "Magics and shell lines were skipped: %pip in cell 1." in warnings
