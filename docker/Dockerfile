# From the repository's root: docker build -f docker/Dockerfile -t hopline .

# Any Debian image with Python 3.11 and its venv module will do.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PATH=/opt/hopline/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ONLY_BINARY=:all:
# For the kernels. The official images have Python's headers, and Debian's own Python keeps them in a package.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    $(test -e /usr/local/include/python3.11/Python.h || echo libpython3-dev)
WORKDIR /source
# Dependencies come first, so that a change to the source does not download them again.
COPY docker/constraints.txt docker/
RUN python3 -m venv /opt/hopline && pip install --requirement docker/constraints.txt
COPY . .
RUN pip install --constraint docker/constraints.txt '.[calls,onnx,encodec]' && pip uninstall --yes pip setuptools
# An install goes on without its kernels if they do not compile. An image must not.
RUN python3 -I -c "import hopline_dsp.kernels._native"

FROM ${BASE}
# A new named volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --home-dir /cache --no-create-home --shell /usr/sbin/nologin hopline \
    && install --directory --owner hopline /cache /calls \
    && mkdir /pipelines
COPY --from=build /opt/hopline /opt/hopline
ENV PATH=/opt/hopline/bin:$PATH \
    HF_HOME=/cache/huggingface \
    HOPLINE_HOST=0.0.0.0 \
    HOPLINE_PORT=8000 \
    HOPLINE_PIPELINES=/pipelines
# By number, so that Kubernetes can tell that it is not root.
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python3", "-I", "-S", "-c", \
    "import http.client, os; \
server = http.client.HTTPConnection(os.environ['HOPLINE_HOST'], int(os.environ['HOPLINE_PORT'])); \
server.request('GET', '/healthz'); \
raise SystemExit(server.getresponse().status != 200)"]
ENTRYPOINT ["hopline"]
CMD ["serve"]
