title: EmojiEval
target:
  kind: classification
  names: [_red_heart_, _smiling_face_with_hearteyes_, _face_with_tears_of_joy_, _two_hearts_,
    _fire_, _smiling_face_with_smiling_eyes_, _smiling_face_with_sunglasses_, _sparkles_,
    _blue_heart_, _face_blowing_a_kiss_, _camera_, _United_States_, _sun_, _purple_heart_,
    _winking_face_, _hundred_points_, _beaming_face_with_smiling_eyes_, _Christmas_tree_,
    _camera_with_flash_, _winking_face_with_tongue_]
  metrics: [macro_f1]
licence: none of TweetEval's own; the terms of Twitter and of the original task may apply
citation:
  - "Barbieri, Camacho-Collados, Espinosa-Anke, Neves. 2020. TweetEval: Unified Benchmark and Comparative Evaluation for Tweet Classification. Findings of EMNLP."
  - "Barbieri et al. 2018. SemEval 2018 Task 2: Multilingual Emoji Prediction."
reader: tweeteval
splits:
  train: [datasets/emoji/train_text.txt]
  validation: [datasets/emoji/val_text.txt]
  test: [datasets/emoji/test_text.txt]
source:
  repo: cardiffnlp/tweeteval
  commit: 4fbd22cd78421f05b1ecdb4fc5725bc7a7bd8f66
  files:
    datasets/emoji/test_labels.txt: c1662b84788f36674ab8f0106f3e2e7d3e258ddf4959086ac7cc75b1e68dd1f6
    datasets/emoji/test_text.txt: e4de11de1597842c431dd67868e83322f5a432564dfd8558889ed8ac6a1a5e09
    datasets/emoji/train_labels.txt: daee7da826683dbfa50ad3a29c60bc527e498f06c70eabee3745a99cc37ab3a5
    datasets/emoji/train_text.txt: eacb6b0ee1fe2803d72a009c2e731fe07659f604318a979951d2f07c23c564a1
    datasets/emoji/val_labels.txt: 21ba456f688668d049ff0fb1fa04469ee684cf4e2467c71d2c3fe5ca2ba1bd1a
    datasets/emoji/val_text.txt: 3bc3742d6af404cea792671878684d110f3bc02fd79a2e34643789a521d81a26
