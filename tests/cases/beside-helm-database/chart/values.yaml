tag: "1"
buffers: 128MB
legacy: true
metrics: {enabled: false}
