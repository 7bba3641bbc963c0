import polars as pl

from support.deployment import Deployment

CHARGE_IDS = {"23444", "23574", "BANK CHARGES", "C2", "CRUK", "D", "DOT", "M", "POST"}


def test_online_retail_trains_five_objectives_by_default_and_recommends_no_charge(tmp_path, real_data):
    deployment = Deployment(tmp_path, search={"generations": 4})
    summary = deployment.run_json("import", "events", real_data / "online-retail/online_retail.csv.gz")
    assert {entry["item_id"] for entry in summary["likely_charges"]} == CHARGE_IDS
    deployment.run("train")
    front = deployment.run_json("front")
    assert front["objectives"] == ["accuracy", "novelty", "diversity", "revenue", "recency"]
    best_constituent_accuracy = max(metrics["accuracy"] for metrics in front["constituents"].values())
    assert front["hybrids"][0]["expected"]["accuracy"] > best_constituent_accuracy

    for options in ((), *(("--priority", f"{objective}:1") for objective in front["objectives"])):
        deployment.run("export", "recommendations", "lists.parquet", *options)
        recommendations = pl.read_parquet(tmp_path / "lists.parquet")
        assert recommendations["user_id"].n_unique() == summary["new_users"]
        assert not CHARGE_IDS & set(recommendations["item_id"]), options
