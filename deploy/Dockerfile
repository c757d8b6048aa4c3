# runyard itself, as an agent or a controller. From the repository's root:
#   docker build -f deploy/Dockerfile -t runyard .
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
COPY . /source
RUN python -m venv /opt/runyard \
    && /opt/runyard/bin/pip install --no-cache-dir --constraint /source/constraints.txt \
        "/source[alerts,aws,containers,kubernetes,postgresql]"

FROM ${BASE}
COPY --from=build /opt/runyard /opt/runyard
RUN useradd --uid 10001 --user-group --home-dir /var/lib/runyard --create-home runyard
ENV PATH=/opt/runyard/bin:$PATH
USER 10001:10001
WORKDIR /var/lib/runyard
ENTRYPOINT ["runyard"]
CMD ["agent", "--config", "/etc/runyard/config.toml"]
