"""Prometheus metrics for serving. Set PROMETHEUS_MULTIPROC_DIR before the import to aggregate across processes."""

from functools import cache, lru_cache

from prometheus_client import Counter, Histogram

LATENCY_BUCKETS_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

_request_histogram = Histogram(
    "paretorec_request_seconds", "Request latency.", ["method", "route", "status"], buckets=LATENCY_BUCKETS_SECONDS
)
_list_counter = Counter("paretorec_lists", "Lists served.", ["strategy", "source", "hybrid"])
_pool_counter = Counter("paretorec_pools", "Pools used, by the layer that supplied them.", ["layer"])
_stored_impression_counter = Counter("paretorec_impressions", "Impressions written to the database.")
_dropped_impression_counter = Counter("paretorec_impressions_dropped", "Impressions never stored.", ["reason"])
_failed_enrolment_counter = Counter(
    "paretorec_failed_enrolments", "Users who were served outside an experiment, since the database accepted no write."
)

# Looking up a labelled series costs more than updating it.
_get_request_series = cache(_request_histogram.labels)
_get_list_series = lru_cache(4096)(_list_counter.labels)
_get_pool_series = cache(_pool_counter.labels)


def record_request(method: str, route: str, status: int, duration_seconds: float) -> None:
    _get_request_series(method, route, status).observe(duration_seconds)


def record_list(strategy: str, source: str, hybrid_id: int) -> None:
    _get_list_series(strategy, source, hybrid_id).inc()


def record_stored_impressions(count: int) -> None:
    _stored_impression_counter.inc(count)


def record_dropped_impressions(reason: str, count: int = 1) -> None:
    _dropped_impression_counter.labels(reason).inc(count)


def record_pool_lookups(layer: str, count: int = 1) -> None:
    _get_pool_series(layer).inc(count)


def record_failed_enrolments(count: int) -> None:
    _failed_enrolment_counter.inc(count)
