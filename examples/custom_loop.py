"""CIFM in a PyTorch loop of your own: python examples/custom_loop.py"""

import torch
from transformers import AutoModel, AutoTokenizer

import infotune

NAME = "google/bert_uncased_L-2_H-128_A-2"
texts = ["I loved it.", "What a joy!", "Dull and far too long.", "I want my money back."]
labels = torch.tensor([1, 1, 0, 0])

torch.manual_seed(0)
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME)
learner = infotune.Learner(model, "cifm", classes=2, beta=0.1, radius=1)
optimizer = torch.optim.Adamax(learner.parameters(), lr=1e-3)

inputs = tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="pt")
for _ in range(30):
    optimizer.zero_grad()
    terms = learner.backward(inputs, labels)  # in place of loss.backward()
    torch.nn.utils.clip_grad_norm_(learner.parameters(), 1.0)
    optimizer.step()

print({name: round(term.item(), 3) for name, term in terms.items()})
with torch.no_grad():
    print(learner.eval()(inputs).argmax(dim=1).tolist())
