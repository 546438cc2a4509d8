"""CatBoost with its defaults and early stopping, told which columns are ids."""

from catboost import CatBoostClassifier, Pool

from benchmarks.peers import common


def script(job):
    def pool(path):
        frame = common.read_table(path)
        ids = frame[job.ids].astype(str).fillna("")
        numbers = frame.drop(columns=[*job.ids, "label"])
        return Pool(ids.join(numbers), frame["label"], cat_features=job.ids)

    model = CatBoostClassifier(verbose=False, allow_writing_files=False, early_stopping_rounds=50)
    model.fit(pool(job.train), eval_set=pool(job.valid))
    return common.scored(job, model.predict_proba(pool(job.test))[:, 1])


if __name__ == "__main__":
    common.main(script=script)
