# The backbones that the preset `practical` chooses from. Each list has the strongest first.
# `learning_rates` are the ones searched, and the middle one is the default.
# `epochs` is how many a run takes on a large data set, if there is time.
# `cost` is about how long a step takes beside the preset's own model, which is timed first.
english:
  - model: sentence-transformers/all-mpnet-base-v2
    pooling: mean
    optimizer: adamw
    learning_rates: [1.0e-5, 2.0e-5, 4.0e-5, 8.0e-5, 1.6e-4]
    epochs: 4
    cost: 7
  - model: sentence-transformers/all-MiniLM-L6-v2
    pooling: mean
    optimizer: adamw
    learning_rates: [2.5e-5, 5.0e-5, 1.0e-4, 2.0e-4, 4.0e-4]
    epochs: 4
    cost: 1
  - model: sentence-transformers/paraphrase-MiniLM-L3-v2
    pooling: mean
    optimizer: adamw
    learning_rates: [5.0e-5, 1.0e-4, 2.0e-4, 4.0e-4, 8.0e-4]
    epochs: 4
    cost: 0.5
  - &tiny
    model: google/bert_uncased_L-2_H-128_A-2
    pooling: mean
    optimizer: adamw
    learning_rates: [1.25e-4, 2.5e-4, 5.0e-4, 1.0e-3, 2.0e-3]
    epochs: 4
    cost: 0.05
# A sentence encoder has never read two texts at once, and is slow to learn to compare them.
pairs:
  - model: FacebookAI/roberta-base
    pooling: mean
    optimizer: adamw
    learning_rates: [7.5e-6, 1.5e-5, 3.0e-5, 6.0e-5, 1.2e-4]
    epochs: 4
    cost: 7
  - model: cross-encoder/ms-marco-MiniLM-L6-v2
    pooling: mean
    optimizer: adamw
    learning_rates: [2.5e-5, 5.0e-5, 1.0e-4, 2.0e-4, 4.0e-4]
    epochs: 4
    cost: 1
  - model: cross-encoder/ms-marco-MiniLM-L2-v2
    pooling: mean
    optimizer: adamw
    learning_rates: [5.0e-5, 1.0e-4, 2.0e-4, 4.0e-4, 8.0e-4]
    epochs: 4
    cost: 0.35
  - *tiny
multilingual:
  - model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
    pooling: mean
    optimizer: adamw
    learning_rates: [2.0e-5, 4.0e-5, 8.0e-5, 1.6e-4, 3.2e-4]
    epochs: 4
    cost: 2
