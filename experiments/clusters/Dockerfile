# The image of kuberay.yaml. In a clone: docker build -f experiments/clusters/Dockerfile -t IMAGE .
# Torch brings its own CUDA libraries, and this base has the bash and wget that KubeRay calls.
FROM python:3.14
COPY pyproject.toml README.md /opt/dreamray/
COPY src /opt/dreamray/src
# Add the extras and packages that your env needs.
RUN pip install --no-cache-dir '/opt/dreamray[cluster]' && useradd --create-home ray
USER ray
WORKDIR /home/ray
