# The one image of all labelsieve's services. Build it from the repository's root.
FROM python:3.11.14-slim-bookworm AS base

FROM base AS build
ARG EXTRAS=services
# The services cannot write to their own code, so it is compiled here or on every start.
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
# Faust has no wheel for Arm and this image has no compiler. Its C extensions are optional.
ENV NO_CYTHON=1
RUN python -m pip install --no-cache-dir uv==0.14.0
WORKDIR /src
COPY pyproject.toml README.md LICENSE deploy/constraints.txt ./
COPY shared/labelsieve shared/labelsieve
COPY services services
RUN uv venv /opt/labelsieve && \
    uv pip install --python /opt/labelsieve --constraints constraints.txt ".[$EXTRAS]"

FROM base
# A new named volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --create-home labelsieve && install -d -o labelsieve /cache /desk
COPY --from=build /opt/labelsieve /opt/labelsieve
ENV PATH=/opt/labelsieve/bin:$PATH XDG_CACHE_HOME=/cache PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/labelsieve
CMD ["labelsieve", "--help"]
