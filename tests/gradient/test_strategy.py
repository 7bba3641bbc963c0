import moocore

from paretorec.store.database import Database
from paretorec_offline.data_io.importer import import_file
from support.deployment import Deployment
from support.shop import QUICK_SEARCH, get_simulated_shop


def test_generation_trained_with_gradient_serves_all_four_strategies(tmp_path):
    deployment = Deployment(tmp_path / "home", search=QUICK_SEARCH, constituents=["TopPop", "EASE"])
    database = Database.open(deployment.settings)
    for kind, path in get_simulated_shop().write_files(tmp_path).items():
        import_file(database, kind, path)
    database.close()
    deployment.run("train", "--gradient")

    with deployment.serve() as client:

        def get_recommendations(**params):
            return client.get("/v1/recommendations", params={"user_id": "user-1", **params}).raise_for_status().json()

        front = client.get("/v1/front").json()
        checkpoints = front["strategies"]["gradient"]
        assert 1 < len(checkpoints) <= 5
        points = [list(checkpoint["expected"].values()) for checkpoint in checkpoints]
        assert moocore.is_nondominated(points, maximise=True).all()
        assert all(name.startswith("Mult-VAE") for checkpoint in checkpoints for name in checkpoint["weights"])
        assert any(name.startswith("Mult-VAE") for hybrid in front["hybrids"] for name in hybrid["weights"])
        for objective in front["objectives"]:
            hybrid = get_recommendations(strategy="gradient", priority=f"{objective}:1")["hybrid"]
            assert hybrid["expected"][objective] == max(checkpoint["expected"][objective] for checkpoint in checkpoints)
        distinct_lists = {
            tuple(item["item_id"] for item in get_recommendations(strategy=strategy)["items"])
            for strategy in ("hybrid", "gradient", "pareto-dominance", "pareto-svm")
        }
        assert [len(item_ids) for item_ids in distinct_lists] == [10] * 4
