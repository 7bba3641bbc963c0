FROM python:3.14-slim-bookworm AS build
# `dask,gradient` adds JAX, for `paretorec train --effort high` and `--gradient`.
ARG EXTRAS=dask
WORKDIR /source
COPY . .
RUN python -m venv /opt/paretorec \
    && /opt/paretorec/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

# Debian's SQLite predates 3.51.3, which fixed a race between a write and a checkpoint that can corrupt a database.
FROM mambaorg/micromamba:2 AS sqlite
RUN micromamba create --yes --prefix /tmp/sqlite --channel conda-forge "libsqlite>=3.51.3" \
    && cp --dereference /tmp/sqlite/lib/libsqlite3.so.0 /tmp/

FROM python:3.14-slim-bookworm
# The wheels of `implicit` need OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data paretorec
COPY --from=build /opt/paretorec /opt/paretorec
COPY --from=sqlite /tmp/libsqlite3.so.0 /opt/sqlite/
ENV PATH=/opt/paretorec/bin:$PATH \
    LD_LIBRARY_PATH=/opt/sqlite \
    PARETOREC_HOME=/data
USER 10001
RUN python -c "import sqlite3; assert sqlite3.sqlite_version_info >= (3, 51, 3), sqlite3.sqlite_version"
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "from http.client import HTTPConnection as C; c = C('127.0.0.1', 8000); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["paretorec", "serve", "--host", "0.0.0.0", "--port", "8000"]
