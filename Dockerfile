FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY compiler compiler
COPY workers workers
COPY service service
COPY kpuforge kpuforge
# On x86-64, "server,verify" adds the vendor's simulator for the option `verify`.
ARG EXTRAS=server
RUN python -m venv /opt/kpuforge \
    && /opt/kpuforge/bin/pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/kpuforge /opt/kpuforge
# A new volume takes the owner of the folder that it covers.
RUN useradd --uid 10001 --create-home kpuforge && install -d -o kpuforge -g kpuforge /data /files
USER 10001
ENV PATH=/opt/kpuforge/bin:$PATH KPUFORGE_DATA_DIR=/data
WORKDIR /data
EXPOSE 8230
CMD ["kpuforge", "serve", "--host", "0.0.0.0"]
