import json

import numpy as np
import pytest

from fum_model.metrics import METRICS, impression_metrics, ranks


def metrics_of(rank, clicked):
    result = impression_metrics(np.array(rank, int), np.array(clicked, int), np.array([len(rank)]))
    return {name: values[0] for name, values in result.items()}


def test_the_official_scorers_figures_are_reproduced(real_data):
    truth, predicted = (
        [
            json.loads(line.split()[1])
            for line in (real_data / "scorer" / name).read_text().splitlines()
        ]
        for name in ("truth.txt", "prediction.txt")
    )
    lengths = np.array([len(labels) for labels in truth])
    result = impression_metrics(np.concatenate(predicted), np.concatenate(truth), lengths)
    expected = json.loads((real_data / "scorer/expected.json").read_text())
    assert {name: result[name].mean() for name in METRICS} == pytest.approx(expected, abs=1e-6)


def test_a_worked_example():
    ndcg = (1 + 1 / np.log2(4)) / (1 + 1 / np.log2(3))
    expected = {"auc": 3 / 4, "mrr": (1 + 1 / 3) / 2, "ndcg5": ndcg, "ndcg10": ndcg}
    assert metrics_of([3, 2, 1, 4], [1, 0, 1, 0]) == pytest.approx(expected)


@pytest.mark.parametrize("clicked", [[0, 0], [1, 1], [1], []])
def test_no_click_or_only_clicks_have_no_metrics(clicked):
    assert np.isnan(list(metrics_of(range(1, len(clicked) + 1), clicked).values())).all()


def test_ties_go_to_the_lower_article_and_a_repeat_takes_the_next_rank():
    rank = ranks(np.array([1.0, 1.0, 2.0, 2.0, 0.0]), np.array([8, 3, 5, 5, 1]), np.array([4, 1]))
    assert rank.tolist() == [4, 3, 1, 2, 1]
    assert metrics_of(rank[:4], [0, 0, 1, 1])["mrr"] == 0.75
