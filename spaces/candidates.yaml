# The backbones that the preset `practical` tries, with the likeliest first.
# `depths` are the numbers of layers to keep. `width` gives the cost without a download.
english:
  - &e5
    model: intfloat/e5-small-v2
    prefix: "query:"
    width: 384
    depths: [6, 8, 10, 12]
  - model: sentence-transformers/all-MiniLM-L6-v2
    width: 384
    depths: [4, 6]
  - model: intfloat/e5-base-v2
    prefix: "query:"
    width: 768
    depths: [8, 12]
  - &e5-large
    model: intfloat/e5-large-v2
    prefix: "query:"
    width: 1024
    depths: [16, 24]
# A sentence encoder's last layers have never compared two texts.
pairs:
  - model: cross-encoder/ms-marco-MiniLM-L6-v2
    width: 384
    depths: [4, 6]
  - <<: *e5
    depths: [6, 8]
  - model: FacebookAI/roberta-base
    width: 768
    depths: [8, 12]
  - *e5-large
multilingual:
  - model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
    width: 384
    depths: [6, 9, 12]
    is_multilingual: true
  - model: sentence-transformers/paraphrase-multilingual-mpnet-base-v2
    width: 768
    depths: [8, 12]
    is_multilingual: true
