# From the project's root: docker build -f deploy/Dockerfile -t hawser .
FROM python:3.15-slim AS build
COPY . /src
RUN python -m venv /opt/hawser \
    && /opt/hawser/bin/pip install --no-cache-dir --constraint /src/scripts/pins.txt /src

FROM python:3.15-slim
RUN useradd --system --uid 10001 --create-home hawser \
    && install -d -o hawser -g hawser -m 700 /var/lib/hawser /srv/files
COPY --from=build /opt/hawser /opt/hawser
ENV PATH=/opt/hawser/bin:$PATH HAWSER_HOME=/var/lib/hawser
USER 10001
WORKDIR /srv/files
ENTRYPOINT ["hawser"]
CMD ["--help"]
