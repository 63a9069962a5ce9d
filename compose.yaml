# Written by `kiln export compose -o compose.yaml`. Edit images/, not this file.
#
#   docker compose --profile cpu run --rm selftest-cpu
#   MODEL=/path/to/model docker compose up serve-cpu-transformers      # clients ask for the model "model"
#   docker compose up registry
#
# IMAGE names another image that the engine has. DEVICES chooses cards (0).
# PORT and REGISTRY_PORT move the published ports.
services:
  selftest-ascend:
    profiles: [ascend]
    image: ${IMAGE:-kiln/ascend:torch-a2}
    pull_policy: never
    runtime: ascend
    shm_size: "16g"
    environment:
      ASCEND_VISIBLE_DEVICES: ${DEVICES:-0}
    network_mode: none
    entrypoint: [kiln-selftest]
    command: [--require-device]
  serve-ascend-sglang:
    profiles: [serve-ascend-sglang]
    image: ${IMAGE:-kiln/ascend:sglang-a2}
    pull_policy: never
    runtime: ascend
    shm_size: "16g"
    environment:
      ASCEND_VISIBLE_DEVICES: ${DEVICES:-0}
    working_dir: /models
    command: [python3, -m, sglang.launch_server, --model-path, model, --host, "0.0.0.0", --port, "30000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-30000}:30000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:30000/health")']
      start_period: "900s"
  serve-ascend-vllm-source:
    profiles: [serve-ascend-vllm-source]
    image: ${IMAGE:-kiln/ascend:vllm-source-a2}
    pull_policy: never
    runtime: ascend
    shm_size: "16g"
    environment:
      ASCEND_VISIBLE_DEVICES: ${DEVICES:-0}
    working_dir: /models
    command: [vllm, serve, model, --host, "0.0.0.0", --port, "8000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health")']
      start_period: "900s"
  serve-ascend-vllm:
    profiles: [serve-ascend-vllm]
    image: ${IMAGE:-kiln/ascend:vllm-a2}
    pull_policy: never
    runtime: ascend
    shm_size: "16g"
    environment:
      ASCEND_VISIBLE_DEVICES: ${DEVICES:-0}
    working_dir: /models
    command: [vllm, serve, model, --host, "0.0.0.0", --port, "8000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health")']
      start_period: "900s"
  serve-ascend-vllm0.30:
    profiles: [serve-ascend-vllm0.30]
    image: ${IMAGE:-kiln/ascend:vllm0.30-a2}
    pull_policy: never
    runtime: ascend
    shm_size: "16g"
    environment:
      ASCEND_VISIBLE_DEVICES: ${DEVICES:-0}
    working_dir: /models
    command: [vllm, serve, model, --host, "0.0.0.0", --port, "8000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health")']
      start_period: "900s"
  selftest-cpu:
    profiles: [cpu]
    image: ${IMAGE:-kiln/cpu:torch-generic}
    pull_policy: never
    shm_size: "16g"
    network_mode: none
    entrypoint: [kiln-selftest]
    command: [--require-device]
  serve-cpu-transformers:
    profiles: [serve-cpu-transformers]
    image: ${IMAGE:-kiln/cpu:transformers-generic}
    pull_policy: never
    shm_size: "16g"
    working_dir: /models
    command: [transformers, serve, model, --host, "0.0.0.0", --port, "8000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health")']
      start_period: "900s"
  serve-cpu-vllm:
    profiles: [serve-cpu-vllm]
    image: ${IMAGE:-kiln/cpu:vllm-generic}
    pull_policy: never
    shm_size: "16g"
    working_dir: /models
    command: [env, LD_PRELOAD=/opt/kiln/venv/lib/libiomp5.so, vllm, serve, model, --host, "0.0.0.0", --port, "8000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health")']
      start_period: "900s"
  selftest-cuda:
    profiles: [cuda]
    image: ${IMAGE:-kiln/cuda:torch-sm90}
    pull_policy: never
    runtime: nvidia
    shm_size: "16g"
    environment:
      NVIDIA_VISIBLE_DEVICES: ${DEVICES:-0}
      NVIDIA_DRIVER_CAPABILITIES: compute,utility
    network_mode: none
    entrypoint: [kiln-selftest]
    command: [--require-device]
  serve-cuda-sglang:
    profiles: [serve-cuda-sglang]
    image: ${IMAGE:-kiln/cuda:sglang-sm90}
    pull_policy: never
    runtime: nvidia
    shm_size: "16g"
    environment:
      NVIDIA_VISIBLE_DEVICES: ${DEVICES:-0}
      NVIDIA_DRIVER_CAPABILITIES: compute,utility
    working_dir: /models
    command: [python, -m, sglang.launch_server, --model-path, model, --host, "0.0.0.0", --port, "30000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-30000}:30000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:30000/health")']
      start_period: "900s"
  serve-cuda-vllm:
    profiles: [serve-cuda-vllm]
    image: ${IMAGE:-kiln/cuda:vllm-sm90}
    pull_policy: never
    runtime: nvidia
    shm_size: "16g"
    environment:
      NVIDIA_VISIBLE_DEVICES: ${DEVICES:-0}
      NVIDIA_DRIVER_CAPABILITIES: compute,utility
    working_dir: /models
    command: [vllm, serve, model, --host, "0.0.0.0", --port, "8000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health")']
      start_period: "900s"
  serve-cuda-vllm0.35:
    profiles: [serve-cuda-vllm0.35]
    image: ${IMAGE:-kiln/cuda:vllm0.35-sm90}
    pull_policy: never
    runtime: nvidia
    shm_size: "16g"
    environment:
      NVIDIA_VISIBLE_DEVICES: ${DEVICES:-0}
      NVIDIA_DRIVER_CAPABILITIES: compute,utility
    working_dir: /models
    command: [vllm, serve, model, --host, "0.0.0.0", --port, "8000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health")']
      start_period: "900s"
  selftest-musa:
    profiles: [musa]
    image: ${IMAGE:-kiln/musa:torch-s5000}
    pull_policy: never
    runtime: mthreads
    shm_size: "16g"
    environment:
      MTHREADS_VISIBLE_DEVICES: ${DEVICES:-0}
      MTHREADS_DRIVER_CAPABILITIES: compute,utility
    network_mode: none
    entrypoint: [kiln-selftest]
    command: [--require-device]
  serve-musa-sglang:
    profiles: [serve-musa-sglang]
    image: ${IMAGE:-kiln/musa:sglang-s5000}
    pull_policy: never
    runtime: mthreads
    shm_size: "16g"
    environment:
      MTHREADS_VISIBLE_DEVICES: ${DEVICES:-0}
      MTHREADS_DRIVER_CAPABILITIES: compute,utility
    working_dir: /models
    command: [python3, -m, sglang.launch_server, --model-path, model, --host, "0.0.0.0", --port, "30000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-30000}:30000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:30000/health")']
      start_period: "900s"
  serve-musa-vllm-source:
    profiles: [serve-musa-vllm-source]
    image: ${IMAGE:-kiln/musa:vllm-source-s5000}
    pull_policy: never
    runtime: mthreads
    shm_size: "16g"
    environment:
      MTHREADS_VISIBLE_DEVICES: ${DEVICES:-0}
      MTHREADS_DRIVER_CAPABILITIES: compute,utility
    working_dir: /models
    command: [vllm, serve, model, --host, "0.0.0.0", --port, "8000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health")']
      start_period: "900s"
  serve-musa-vllm:
    profiles: [serve-musa-vllm]
    image: ${IMAGE:-kiln/musa:vllm-s5000}
    pull_policy: never
    runtime: mthreads
    shm_size: "16g"
    environment:
      MTHREADS_VISIBLE_DEVICES: ${DEVICES:-0}
      MTHREADS_DRIVER_CAPABILITIES: compute,utility
    working_dir: /models
    command: [vllm, serve, model, --host, "0.0.0.0", --port, "8000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health")']
      start_period: "900s"
  serve-musa-vllm0.32:
    profiles: [serve-musa-vllm0.32]
    image: ${IMAGE:-kiln/musa:vllm0.32-s5000}
    pull_policy: never
    runtime: mthreads
    shm_size: "16g"
    environment:
      MTHREADS_VISIBLE_DEVICES: ${DEVICES:-0}
      MTHREADS_DRIVER_CAPABILITIES: compute,utility
    working_dir: /models
    command: [vllm, serve, model, --host, "0.0.0.0", --port, "8000"]
    volumes:
    - type: bind
      source: ${MODEL:-./model}
      target: /models/model
      read_only: true
      bind:
        create_host_path: false
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health")']
      start_period: "900s"
  registry:
    profiles: [registry]
    image: ${REGISTRY_IMAGE:-docker.io/library/registry:2}
    ports: ["127.0.0.1:${REGISTRY_PORT:-5000}:5000"]
    volumes: ['registry:/var/lib/registry']
volumes:
  registry: {}
