# It needs BuildKit. docs/deploy.md shows how to make a home for it, and how to run it.
ARG BASE=python:3.14-slim-bookworm

FROM $BASE AS build
# More extras, such as "[otel,embeddings]".
ARG EXTRAS=""
WORKDIR /source
COPY . .
# The variable, unlike the option, also pins the build backend.
RUN python -m venv /opt/a2a-gateway \
 && PIP_CONSTRAINT=/source/constraints.txt /opt/a2a-gateway/bin/pip install --no-cache-dir ".[grpc,postgres]" ".$EXTRAS"

FROM $BASE
RUN groupadd --gid 10001 a2a-gateway \
 && useradd --uid 10001 --gid 10001 --home-dir /var/lib/a2a-gateway --shell /usr/sbin/nologin a2a-gateway \
 && install -d -o 10001 -g 10001 -m 700 /var/lib/a2a-gateway
COPY --from=build /opt/a2a-gateway /opt/a2a-gateway
COPY --chmod=644 deploy/healthcheck.py /opt/a2a-gateway/
ENV PATH=/opt/a2a-gateway/bin:$PATH A2A_GATEWAY_HOME=/var/lib/a2a-gateway
USER 10001:10001
WORKDIR /var/lib/a2a-gateway
VOLUME /var/lib/a2a-gateway
EXPOSE 8480
# A start can take long, as it may have to rebuild the store.
HEALTHCHECK --interval=30s --timeout=15s --start-period=5m CMD ["python", "/opt/a2a-gateway/healthcheck.py"]
ENTRYPOINT ["a2a-gateway"]
CMD ["serve"]
