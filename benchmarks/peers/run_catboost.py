"""CatBoost with its defaults and early stopping, told which columns are ids."""

import pandas as pd
from catboost import CatBoostClassifier, Pool

from benchmarks.peers import common


def script(job):
    def pool(path):
        frame = pd.read_csv(path, dtype=dict.fromkeys(job.ids, str))
        frame[job.ids] = frame[job.ids].fillna("")
        return Pool(frame[job.ids + job.numbers], frame["label"], cat_features=job.ids)

    model = CatBoostClassifier(verbose=False, allow_writing_files=False, early_stopping_rounds=50)
    model.fit(pool(job.train), eval_set=pool(job.valid))
    return common.scored(job, model.predict_proba(pool(job.test))[:, 1])


if __name__ == "__main__":
    common.main(script=script)
