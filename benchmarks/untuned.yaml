# Real models for benchmarks/verdicts.py that no limit, cut or habit of dlm's was chosen on. Keep it so.
defaults: {timeout: 30m}

x-pytorch: &pytorch [torch==2.13.0, transformers==4.57.6, onnx, onnxruntime]

models:
  - name: distilgpt2-fp32
    onnx:
      prepare: dlm:prepare/export_hf.py
      args: [$model, --task, text-generation]
      pip: *pytorch
      sources:
        model:
          hub: distilbert/distilgpt2
          file: model.safetensors
          with_files: [config.json, tokenizer.json, tokenizer_config.json]
  - name: distilgpt2-fp16
    onnx: {prepare: dlm:prepare/to_fp16.py, args: [$model], sources: {model: {model: distilgpt2-fp32}}}
  - name: distilgpt2-int8
    onnx:
      prepare: dlm:prepare/quantize.py
      args: [$model, --form, dynamic]
      sources: {model: {model: distilgpt2-fp32}}

  - name: vit-fp32
    onnx:
      prepare: dlm:prepare/export_hf.py
      args: [$model, --task, image-classification]
      pip: *pytorch
      sources:
        model:
          hub: google/vit-base-patch16-224
          file: model.safetensors
          with_files: [config.json, preprocessor_config.json]
  - name: vit-fp16
    onnx: {prepare: dlm:prepare/to_fp16.py, args: [$model], sources: {model: {model: vit-fp32}}}
  - name: vit-int8
    onnx:
      prepare: dlm:prepare/quantize.py
      args: [$model, --calibration, $photos, --samples, 8]
      sources:
        model: {model: vit-fp32}
        photos:
          prepare: dlm:prepare/sample_photos.py
          args: [$model]
          pip: [scikit-image==0.25.2, onnx]
          sources: {model: {model: vit-fp32}}
          output: calibration.npz
