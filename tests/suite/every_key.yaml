# Every key that a suite can hold.
default_tags: [a]
releases:
  built: {dockerfile: ci/Dockerfile, context: ., args: {ROCM: 6.10}, secret_args: [KEY], gpu: amd,
          rocm: 7.10, archs: [gfx90a, gfx942], provides: [migraphx], env: {A: 1}, engine: migraphx, target: ref}
  pulled: {image: lab/ort:rc5}
  old: {pip: [onnxruntime==1.17.3, numpy<2]}
  mine: {python: venv/bin/python}
cluster: {partition: gpu, constraint: mi300, account: qa, options: --qos=high --exclusive, registry: lab/images}
models:
  - name: model
    tags: [a]
    owner: qa
    onnx: {hub: org/repo, file: m.onnx, revision: v1, sha256: "0123456789012345678901234567890123456789012345678901234567891e10", with_files: [m.data], size: 1k}
    timeout: 1m
    env: {A: b}
    secrets: [TOKEN]
    gpus: all
    fast_math: on
    requires: [migraphx]
    skip: not today
    skip_archs: gfx1100
    skip_on: {release: rocm-5.*, device: gpu, reason: too old}
    xfail: {reason: T-1, release: rocm-6.0, arch: gfx90a, variant: {precision: half}, test: A.*, status: crash, match: boom}
    metrics: {step: {unit: ms, better: lower, min_change: 10%, min_difference: 0.5, compare: false}}
    limits: {step: {min: 1, max: 2}}
    min_change: 0.02
    wrap: rocprofv3 --stats --
    network: host
    user: root
    mounts: ["data:/data:rw", /opt/x]
    memory: 2g
    shm_size: 1g
    cpus: 0-1
    ipc: host
    cap_add: [SYS_PTRACE]
    security_opt: seccomp=unconfined
    devices: [/dev/fuse]
    ulimits: {memlock: -1, nofile: [1, 2]}
    engine: ort
    provider: migraphx
    target: gpu
    precision: fp16
    optimization: off
    provider_options: {a: 1}
    session_options: {b.c: 0}
    threads: 2
    offload_copy: off
    exhaustive_tune: on
    calibration_table: {url: "https://models.example/t", sha256: "0123456789012345678901234567890123456789012345678901234567891e10", size: 5}
    compile_args: -O3
    max_cpu_share: 10%
    warmup: 1
    iterations: 2
    duration: 3s
    inputs: {x: {shape: [batch, 3], range: [-1, 1]}, y: {fill: 1}, z: {values: [[1, 2], [3, 4]]}}
    dims: {length: 8}
    matrix: {precision: [fp16]}
    dynamic_batch: {min: 1, max: 4, optimals: [2]}
    fill: 0
    inputs_file: in.npz
    samples: 2
    seed: 3
    outputs: [out]
    nhwc: off
    tolerance: {atol: 1e-3, rtol: 1e-2, rms: 0.1, cosine: 0.9, top1: 99%, mismatch: 1%, outputs: {out: 0.5}}
    argmax: on
    layers: off
    edge_cases: on
    custom_ops: [libops.so]
    reference_model: {path: ref.onnx, sha256: "0123456789012345678901234567890123456789012345678901234567891e10"}
    reference_provider: cpu
    reference_timeout: 1m
    save_golden: saved
    task:
      kind: image-classification
      data: val.csv
      dataset: pictures
      images: pictures
      tokenizer: tokenizer.json
      labels: [cat, dog]
      labels_file: classes.txt
      columns: {label: 2}
      output: logits
      pooling: cls
      max_length: 64
      batch: 4
      preprocess: {size: 224, resize: 256, interpolation: bicubic, scale: 1, mean: 0.5, std: 2, channels: bgr, layout: nhwc}
      limit: 100
      metric: top5
      min: 90%
      min_relative: 0.99
      baseline: graph
  - name: decoder
    onnx: decoder.onnx
    generate: {prompt_tokens: 8, new_tokens: 4, prompt: Once, tokenizer: t.json, with_past: later.onnx, max_kl: 0.1}
    scenario: {kind: server, latency_bound: 15ms, rate: 10, duration: 5s}
    profile: on
    recompile: on
    task: {kind: language-modeling, data: text.txt, max: 30}
  - {name: streams, onnx: m.onnx, scenario: {kind: multi-stream, samples_per_query: 4, official: on}}
  - name: graph
    tf: {prepare: dlm:prepare/quantize.py, args: $m, sources: {m: m.pb}, pip: [six], output: q.pb, timeout: 5}
    test_data: sets
    golden: golden
  - {name: script, script: run.sh, args: [a], exit_code_only: true, exclude_tests: [A.*], files: {M: m.onnx}, nodes: 2}
