"""pandas and scikit-learn."""

import pytest

SETUP = """
    import numpy as np, pandas as pd
    from sklearn import datasets, preprocessing
    from sklearn.model_selection import train_test_split
    table = pd.DataFrame({"a": np.random.rand(20), "b": np.random.rand(20), "y": np.arange(20)})
"""


def test_tables(knows):
    results = [
        "table[['a', 'b']].values.copy()",
        "table.drop(columns='y').to_numpy().copy()",
        "table.drop('a', axis=1).astype('float32').values.copy()",
        "table['y'].values.copy()",
        "table.y.to_numpy(dtype=float).copy()",
        "table.iloc[:5, :-1].values.copy()",
        "pd.DataFrame(np.zeros((4, 3)), columns=list('pqr')).values.copy()",
    ]
    knows(SETUP, results, partly=["table.sample(frac=0.5).values.copy()", "table[table.a > 0.5].values.copy()"])


def test_splits_scalers_and_toy_data(knows):
    setup = f"""{SETUP}
    x, y = datasets.load_iris(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.21)
    made = datasets.make_classification(30, n_features=7)
    """
    results = ["x_train", "y_test", "made[0]", "made[1]", "datasets.load_digits().data", "datasets.load_wine().data"]
    scaled = ["preprocessing.StandardScaler().fit_transform(x_test)", "preprocessing.LabelEncoder().fit_transform(y)"]
    knows(setup, [*results, *scaled, "train_test_split(table)[1][['a']].values.copy()"])


def test_the_columns_picked_from_a_file(finds):
    program = f"""{SETUP}
    table.to_csv("rows.csv")
    x = torch.tensor(pd.read_csv("rows.csv")[["a", "b"]].values, dtype=torch.float32)
    nn.Linear(3, 1)(x)  # linear-size
    """
    finds(program, "Linear(3", "Linear(2")


@pytest.mark.parametrize("rows", ["table.values", "pd.read_csv('rows.csv', index_col=0).to_numpy()"])
def test_a_table_gives_no_float32(rows, finds):
    program = f"""{SETUP}
    table["c"] = table["a"] - 2 * table["b"]
    table.to_csv("rows.csv")
    x = torch.tensor({rows})
    nn.Linear(x.shape[1], 1)(x)  # dtype
    """
    finds(program, ")(x)", ")(x.float())")


def test_checking_goes_on_after_a_loop_that_changes_a_table(finds):
    program = f"""{SETUP}
    for name in table.columns:
        table[name] = table[name].astype("float32")
    nn.Linear(3, 2)(torch.tensor(table.values)) @ torch.ones(4)  # matmul-size
    """
    finds(program, "ones(4)", "ones(2)")


def test_all_the_columns_of_a_file_are_taken_to_fit(is_quiet):
    is_quiet(f"""{SETUP}
    table.to_csv("rows.csv")
    nn.Linear(3, 1)(torch.tensor(pd.read_csv("rows.csv").drop(columns="y").values).float())
    """)
