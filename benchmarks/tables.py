"""Raw tables with 300 labels and no options, beside a script that is given the same table.

The figure is the AUC for classes, and R² for numbers. For numbers it also gives the share of the
true values within the 90% intervals, in each fifth of the estimates. For classes it gives how
far the summary's accuracy is from the truth, in points.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dist_lp
from benchmarks import common

TABLES = {  # the file, its target, whether that is a number, and its id column
    "telco_churn": ("tables/telco_churn.csv.gz", "Churn", False, ["customerID"]),
    "bank_marketing": ("raw/bank-marketing.csv.gz", "term deposit", False, []),
    "ames_housing": ("tables/ames_housing.csv.gz", "SalePrice", True, ["Id"]),
    "employee_salaries": ("tables/employee_salaries.csv.gz", "current_annual_salary", True, []),
    "california_housing": ("tables/california_housing.csv.gz", "median_house_value", True, []),
}


def script(table, known, numeric):
    """The mean of a linear model, a forest and boosted trees, with scikit-learn's defaults.

    They see one-hot categories, and standardised numbers with flags for missing cells.
    """
    numbers = list(table.select_dtypes("number"))
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    rows = encoder.fit(table.loc[known.index]).transform(table)
    kind = "Regressor" if numeric else "Classifier"
    models = [
        linear_model.RidgeCV() if numeric else linear_model.LogisticRegression(max_iter=1000),
        getattr(ensemble, f"RandomForest{kind}")(random_state=0),
        getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0),
    ]
    fitted = [model.fit(rows[known.index], known) for model in models]
    found = [m.predict(rows) if numeric else m.predict_proba(rows)[:, 1] for m in fitted]
    return np.mean(found, axis=0)


def draw(folder, name, labels, seed):
    path, target, numeric, ids = TABLES[name]
    table = pd.read_csv(common.data_folder() / path, na_values=" ")
    truth = table[target]
    known = truth.sample(labels, random_state=seed)
    is_test = ~truth.index.isin(known.index)
    table.assign(**{target: known}).to_csv(folder / "table.csv", index=False)
    inputs = {"features": folder / "table.csv", "label_column": target, "numeric": numeric}
    model = dist_lp.fit(folder / f"{name}-{seed}", **inputs)
    found, truth = model.predictions(scores=not numeric).compute()[is_test], truth[is_test]
    theirs = script(table.drop(columns=[target, *ids]), known, numeric)[is_test]
    if numeric:
        covered = pd.Series(truth.between(found["low"], found["high"]).to_numpy(float))
        fifths = covered.groupby(pd.qcut(found["value"].rank(method="first").to_numpy(), 5, False))
        figures = {"dist-lp": r2_score(truth, found["value"]), "script": r2_score(truth, theirs)}
        return figures | {f"fifth {n + 1}": share for n, share in fifths.mean().items()}
    first, second = (found[f"score_{name}"] for name in model.classes)
    gap = model.info().estimated_accuracy - np.mean(found["label"] == truth)
    ours = roc_auc_score(truth, (second / (first + second)).fillna(0.5))
    return {"dist-lp": ours, "script": roc_auc_score(truth, theirs), "summary off": 100 * abs(gap)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="draws of the labels")
    parser.add_argument("--labels", type=int, default=300)
    parser.add_argument("--data", nargs="+", choices=list(TABLES), default=list(TABLES))
    given, means = parser.parse_args(), {}
    for name in given.data:
        with common.work_folder() as folder:
            draws = [draw(Path(folder), name, given.labels, seed) for seed in range(given.seeds)]
        means[name] = pd.DataFrame(draws).mean()
    figures = pd.DataFrame(means).T
    leads = figures["dist-lp"] - figures["script"]
    print(figures.round(3).to_string(na_rep=""))
    print(f"least lead {leads.min():.3f} (target: -0.005), mean lead {leads.mean():.3f} (0.01)")
    common.save_figures("tables", {name: row.dropna().to_dict() for name, row in means.items()})


if __name__ == "__main__":
    main()
