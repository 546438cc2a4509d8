"""CatBoost with its defaults and early stopping, told which columns are ids."""

import pandas as pd
from catboost import CatBoostClassifier, Pool

from benchmarks.peers import common


def script(job):
    def pool(frame):
        ids = frame[job.ids].astype(str).fillna("")
        numbers = frame.drop(columns=[*job.ids, "label", *job.ignore])
        return Pool(ids.join(numbers), frame["label"], cat_features=job.ids)

    train = common.read_table(job.train)
    if hasattr(job, "valid"):
        valid = common.read_table(job.valid)
    else:
        train, valid = train[: len(train) * 9 // 10], train[len(train) * 9 // 10 :]
    test = common.read_table(job.test)
    for frame in (train, valid, test) if "time" in train else ():
        time = pd.to_datetime(frame.pop("time"))
        frame[["hour", "weekday"]] = pd.concat([time.dt.hour, time.dt.weekday], axis=1)
    model = CatBoostClassifier(verbose=False, allow_writing_files=False, early_stopping_rounds=50)
    model.fit(pool(train), eval_set=pool(valid))
    return common.scored(job, model.predict_proba(pool(test))[:, 1])


if __name__ == "__main__":
    common.main(script=script)
