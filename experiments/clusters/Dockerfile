# The image of kuberay.yaml. In a clone: docker build -f experiments/clusters/Dockerfile -t IMAGE .
FROM rayproject/ray:2.61.0-py314-gpu
COPY --chown=ray pyproject.toml README.md /home/ray/dreamray/
COPY --chown=ray src /home/ray/dreamray/src
# Add the extras and packages that your env needs.
RUN pip install --no-cache-dir '/home/ray/dreamray[cluster]'
