# From the root of the checkout: docker build -f deploy/Dockerfile -t clusterman .
FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY clusterman /source/clusterman
RUN python -m venv /opt/clusterman && /opt/clusterman/bin/pip install --no-cache-dir /source

FROM python:3.13-slim
COPY --from=build /opt/clusterman /opt/clusterman
RUN useradd --uid 65532 --no-create-home clusterman && install -d -o clusterman /var/lib/clusterman
ENV PATH=/opt/clusterman/bin:$PATH XDG_STATE_HOME=/var/lib
USER 65532
ENTRYPOINT ["clusterman"]
