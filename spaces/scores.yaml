# The test scores that the papers print, as [mean, standard deviation over five seeds].
# The classification baselines stand in both papers; they are given once, from SPC's complete table.
# svm, fasttext and bilstm are single figures that the papers quote from TweetEval.
# The `ce` rows of CIFM's Tables 8 and 9 are its ablation, and differ from its baseline.
- paper: spc
  table: 2
  method: svm
  backbone: null
  scores: {emoji: [29.30], emotion: [64.70], hate: [36.70], irony: [61.70], offensive: [52.30],
    sentiment: [62.90], stance: [67.30]}
- paper: spc
  table: 2
  method: fasttext
  backbone: null
  scores: {emoji: [25.80], emotion: [65.20], hate: [50.60], irony: [63.10], offensive: [73.40],
    sentiment: [62.90], stance: [65.40]}
- paper: spc
  table: 2
  method: bilstm
  backbone: null
  scores: {emoji: [24.70], emotion: [66.00], hate: [52.60], irony: [62.80], offensive: [71.70],
    sentiment: [58.30], stance: [59.40]}
- paper: spc
  table: 2
  method: gpt-3.5
  backbone: null
  average: 47.21
  scores: {emoji: [6.34, 0.01], emotion: [73.23, 0.18], hate: [48.30, 0.11], irony: [66.81, 3.26],
    offensive: [63.71, 0.13], sentiment: [40.40, 3.13], stance: [39.45, 0.10], isear: [67.22, 0.09],
    meld: [41.46, 0.11], goemotions: [25.21, 0.08]}
- paper: spc
  table: 2
  method: ce
  backbone: bert
  average: 57.16
  scores: {emoji: [22.30, 0.60], emotion: [76.05, 1.41], hate: [44.67, 1.78], irony: [59.38, 3.01],
    offensive: [80.16, 1.26], sentiment: [70.54, 0.44], stance: [65.21, 0.71], isear: [67.17, 0.78],
    meld: [39.80, 0.84], goemotions: [46.29, 0.79]}
- paper: spc
  table: 2
  method: ce-cp
  backbone: bert
  average: 57.69
  scores: {emoji: [21.91, 0.71], emotion: [76.28, 1.20], hate: [45.97, 2.93], irony: [64.06, 2.41],
    offensive: [78.99, 1.57], sentiment: [70.68, 0.31], stance: [65.83, 0.39], isear: [67.20, 0.95],
    meld: [39.54, 1.61], goemotions: [46.39, 0.63]}
- paper: spc
  table: 2
  method: ce-at
  backbone: bert
  average: 57.81
  scores: {emoji: [22.93, 0.70], emotion: [75.08, 1.23], hate: [46.30, 3.61], irony: [64.23, 2.04],
    offensive: [79.68, 1.59], sentiment: [70.55, 0.57], stance: [66.46, 1.13], isear: [65.70, 0.69],
    meld: [39.84, 0.38], goemotions: [47.37, 0.54]}
- paper: spc
  table: 2
  method: ce-scl
  backbone: bert
  average: 57.87
  scores: {emoji: [21.72, 0.51], emotion: [75.43, 1.37], hate: [45.86, 1.15], irony: [65.39, 2.46],
    offensive: [80.20, 0.56], sentiment: [70.70, 0.79], stance: [65.34, 0.60], isear: [67.54, 0.64],
    meld: [40.00, 1.96], goemotions: [46.50, 0.46]}
- paper: spc
  table: 2
  method: vib
  backbone: bert
  average: 57.63
  scores: {emoji: [21.31, 0.62], emotion: [77.37, 0.71], hate: [45.99, 1.93], irony: [63.82, 1.00],
    offensive: [80.37, 1.11], sentiment: [70.39, 0.31], stance: [65.43, 0.60], isear: [67.24, 0.57],
    meld: [38.52, 0.51], goemotions: [45.89, 1.10]}
- paper: spc
  table: 2
  method: mine-ib
  backbone: bert
  average: 58.10
  scores: {emoji: [21.29, 0.31], emotion: [76.60, 0.41], hate: [47.64, 2.11], irony: [65.86, 2.57],
    offensive: [78.67, 2.28], sentiment: [69.85, 0.54], stance: [65.35, 0.88], isear: [67.62, 0.40],
    meld: [41.23, 0.67], goemotions: [46.87, 0.42]}
- paper: spc
  table: 2
  method: meib
  backbone: bert
  average: 58.23
  scores: {emoji: [21.87, 0.73], emotion: [76.70, 0.82], hate: [48.27, 1.72], irony: [65.87, 2.14],
    offensive: [80.49, 0.81], sentiment: [70.55, 0.57], stance: [65.59, 1.58], isear: [67.44, 0.50],
    meld: [39.30, 0.61], goemotions: [46.26, 0.81]}
- paper: spc
  table: 2
  method: spc
  backbone: bert
  average: 60.25
  scores: {emoji: [24.19, 1.55], emotion: [77.15, 0.73], hate: [57.48, 2.99], irony: [65.85, 1.07],
    offensive: [80.65, 0.78], sentiment: [70.74, 0.12], stance: [67.17, 1.08], isear: [68.94, 0.35],
    meld: [42.68, 0.94], goemotions: [47.62, 1.38]}
- paper: spc
  table: 2
  method: ce
  backbone: roberta
  average: 58.43
  scores: {emoji: [30.25, 1.32], emotion: [77.41, 1.33], hate: [45.49, 4.70], irony: [57.99, 4.96],
    offensive: [78.74, 2.20], sentiment: [71.80, 0.93], stance: [66.78, 1.34], isear: [70.00, 0.45],
    meld: [39.23, 0.41], goemotions: [46.64, 1.15]}
- paper: spc
  table: 2
  method: ce-cp
  backbone: roberta
  average: 59.45
  scores: {emoji: [31.12, 0.84], emotion: [77.54, 0.70], hate: [48.59, 3.28], irony: [58.75, 6.19],
    offensive: [79.50, 0.98], sentiment: [72.82, 0.29], stance: [66.89, 1.67], isear: [70.58, 0.71],
    meld: [40.74, 0.89], goemotions: [47.98, 0.65]}
- paper: spc
  table: 2
  method: ce-at
  backbone: roberta
  average: 59.33
  scores: {emoji: [32.00, 0.93], emotion: [77.30, 1.07], hate: [44.71, 4.76], irony: [60.17, 3.17],
    offensive: [79.81, 1.11], sentiment: [72.51, 0.44], stance: [67.81, 0.95], isear: [70.97, 0.68],
    meld: [40.10, 0.60], goemotions: [47.89, 1.21]}
- paper: spc
  table: 2
  method: ce-scl
  backbone: roberta
  average: 59.72
  scores: {emoji: [31.09, 1.85], emotion: [76.98, 2.02], hate: [49.51, 2.86], irony: [60.71, 4.23],
    offensive: [80.39, 0.83], sentiment: [73.16, 0.44], stance: [66.73, 1.54], isear: [70.26, 0.45],
    meld: [40.64, 1.02], goemotions: [47.87, 0.86]}
- paper: spc
  table: 2
  method: vib
  backbone: roberta
  average: 59.38
  scores: {emoji: [29.71, 0.79], emotion: [77.99, 0.86], hate: [49.39, 3.08], irony: [59.93, 4.57],
    offensive: [79.63, 0.66], sentiment: [72.81, 0.39], stance: [68.40, 0.52], isear: [70.74, 0.44],
    meld: [38.94, 0.55], goemotions: [46.23, 0.18]}
- paper: spc
  table: 2
  method: mine-ib
  backbone: roberta
  average: 59.50
  scores: {emoji: [31.70, 0.45], emotion: [78.79, 0.58], hate: [46.39, 2.82], irony: [57.39, 8.27],
    offensive: [79.76, 0.67], sentiment: [72.85, 0.56], stance: [67.27, 1.00], isear: [70.15, 0.58],
    meld: [41.80, 2.14], goemotions: [48.88, 1.04]}
- paper: spc
  table: 2
  method: meib
  backbone: roberta
  average: 59.59
  scores: {emoji: [29.94, 1.30], emotion: [78.73, 0.90], hate: [49.34, 2.42], irony: [60.54, 2.70],
    offensive: [79.68, 0.98], sentiment: [72.78, 0.29], stance: [67.89, 1.70], isear: [70.86, 0.61],
    meld: [39.00, 0.37], goemotions: [47.18, 1.15]}
- paper: spc
  table: 2
  method: spc
  backbone: roberta
  average: 62.47
  scores: {emoji: [32.54, 0.48], emotion: [79.01, 0.61], hate: [59.80, 1.32], irony: [65.31, 1.91],
    offensive: [80.98, 1.36], sentiment: [72.96, 0.22], stance: [69.02, 0.63], isear: [71.01, 0.59],
    meld: [43.99, 0.29], goemotions: [50.04, 0.60]}
- paper: spc
  table: 3
  method: ce
  backbone: roberta
  average: 68.07
  scores: {stsb/spearman: [88.33, 0.32], stsb/pearson: [88.80, 0.36],
    claire/spearman: [47.10, 3.36], claire/pearson: [48.06, 3.43]}
- paper: spc
  table: 3
  method: ce-cp
  backbone: roberta
  average: 68.93
  scores: {stsb/spearman: [88.45, 0.43], stsb/pearson: [89.07, 0.32],
    claire/spearman: [48.71, 1.71], claire/pearson: [49.51, 1.59]}
- paper: spc
  table: 3
  method: vib
  backbone: roberta
  average: 68.66
  scores: {stsb/spearman: [88.45, 0.50], stsb/pearson: [89.01, 0.40],
    claire/spearman: [48.11, 1.46], claire/pearson: [49.07, 1.50]}
- paper: spc
  table: 3
  method: meib
  backbone: roberta
  average: 68.64
  scores: {stsb/spearman: [88.61, 0.14], stsb/pearson: [89.13, 0.17],
    claire/spearman: [48.97, 1.86], claire/pearson: [47.87, 1.83]}
- paper: spc
  table: 3
  method: spc
  backbone: roberta
  average: 69.57
  scores: {stsb/spearman: [88.89, 0.30], stsb/pearson: [89.47, 0.31],
    claire/spearman: [50.31, 1.54], claire/pearson: [49.60, 1.58]}
- paper: spc
  table: 4
  method: pc
  backbone: roberta
  average: 60.98
  scores: {emoji: [30.98, 0.89], emotion: [78.60, 0.54], hate: [56.64, 8.75], irony: [62.12, 6.97],
    offensive: [79.16, 1.28], sentiment: [72.23, 0.77], stance: [68.90, 0.60], isear: [70.79, 0.22],
    meld: [43.75, 0.67], goemotions: [46.61, 1.26]}
- paper: cifm
  table: 2
  method: ce
  backbone: roberta
  average: 66.72
  scores: {stsb/spearman: [88.33, 0.32], stsb/pearson: [88.80, 0.36],
    claire/spearman: [50.37, 5.90], claire/pearson: [49.10, 5.74],
    "emobank/pearson:V": [80.62, 0.64], "emobank/pearson:A": [55.43, 1.95],
    "emobank/pearson:D": [49.51, 1.64]}
- paper: cifm
  table: 2
  method: ce-at
  backbone: roberta
  average: 68.15
  scores: {stsb/spearman: [88.40, 0.50], stsb/pearson: [89.01, 0.37],
    claire/spearman: [53.09, 0.64], claire/pearson: [51.87, 0.65],
    "emobank/pearson:V": [81.04, 0.82], "emobank/pearson:A": [56.73, 1.16],
    "emobank/pearson:D": [51.48, 1.46]}
- paper: cifm
  table: 2
  method: vib
  backbone: roberta
  average: 67.10
  scores: {stsb/spearman: [88.45, 0.50], stsb/pearson: [89.01, 0.40],
    claire/spearman: [52.86, 0.88], claire/pearson: [51.66, 0.78],
    "emobank/pearson:V": [79.41, 0.82], "emobank/pearson:A": [55.07, 0.96],
    "emobank/pearson:D": [46.50, 3.85]}
- paper: cifm
  table: 2
  method: meib
  backbone: roberta
  average: 67.17
  scores: {stsb/spearman: [88.61, 0.14], stsb/pearson: [89.13, 0.17],
    claire/spearman: [52.85, 0.72], claire/pearson: [51.39, 0.81],
    "emobank/pearson:V": [79.32, 0.63], "emobank/pearson:A": [55.58, 1.15],
    "emobank/pearson:D": [46.63, 3.10]}
- paper: cifm
  table: 2
  method: cifm
  backbone: roberta
  average: 68.64
  scores: {stsb/spearman: [88.94, 0.38], stsb/pearson: [89.52, 0.32],
    claire/spearman: [53.62, 0.51], claire/pearson: [52.88, 0.30],
    "emobank/pearson:V": [81.64, 0.84], "emobank/pearson:A": [57.06, 0.95],
    "emobank/pearson:D": [51.60, 1.11]}
- paper: cifm
  table: 8
  method: cifm
  backbone: bert
  average: 60.75
  scores: {emoji: [24.28, 0.39], emotion: [77.74, 1.07], hate: [59.22, 1.75], irony: [65.51, 1.61],
    offensive: [80.67, 0.99], sentiment: [70.66, 0.28], stance: [67.81, 0.97], isear: [71.51, 0.51],
    meld: [41.72, 0.80], goemotions: [48.42, 0.74]}
- paper: cifm
  table: 8
  method: ifm
  backbone: bert
  average: 58.96
  scores: {emoji: [24.05, 0.35], emotion: [77.30, 0.62], hate: [55.69, 2.11], irony: [60.89, 3.11],
    offensive: [80.35, 1.19], sentiment: [70.12, 0.73], stance: [65.66, 1.12], isear: [67.65, 0.76],
    meld: [40.30, 0.74], goemotions: [47.57, 0.66]}
- paper: cifm
  table: 8
  method: ce
  backbone: bert
  average: 57.27
  scores: {emoji: [22.17, 0.88], emotion: [75.13, 1.73], hate: [46.96, 5.69], irony: [59.04, 4.55],
    offensive: [80.26, 1.26], sentiment: [70.57, 0.79], stance: [65.38, 0.57], isear: [66.96, 0.64],
    meld: [40.13, 0.49], goemotions: [46.11, 0.72]}
- paper: cifm
  table: 8
  method: cifm
  backbone: roberta
  average: 62.26
  scores: {emoji: [32.32, 0.87], emotion: [79.63, 0.57], hate: [59.55, 0.91], irony: [63.02, 3.81],
    offensive: [80.96, 0.55], sentiment: [72.93, 0.27], stance: [69.01, 0.80], isear: [71.66, 0.68],
    meld: [43.99, 1.10], goemotions: [49.51, 0.31]}
- paper: cifm
  table: 8
  method: ifm
  backbone: roberta
  average: 60.96
  scores: {emoji: [30.90, 1.27], emotion: [78.72, 0.72], hate: [58.84, 2.05], irony: [61.31, 3.60],
    offensive: [78.43, 0.50], sentiment: [72.51, 0.72], stance: [67.10, 1.01], isear: [70.59, 0.38],
    meld: [43.23, 1.61], goemotions: [48.00, 1.10]}
- paper: cifm
  table: 8
  method: ce
  backbone: roberta
  average: 57.92
  scores: {emoji: [30.67, 1.48], emotion: [77.37, 1.04], hate: [43.88, 4.57], irony: [47.01, 7.05],
    offensive: [80.29, 0.35], sentiment: [72.74, 0.40], stance: [67.60, 0.74], isear: [70.42, 0.47],
    meld: [41.30, 1.67], goemotions: [47.96, 0.73]}
- paper: cifm
  table: 9
  method: ifm
  backbone: roberta
  average: 66.77
  scores: {stsb/spearman: [88.37, 0.43], stsb/pearson: [89.03, 0.29],
    claire/spearman: [51.71, 0.80], claire/pearson: [50.36, 1.52],
    "emobank/pearson:V": [79.33, 1.90], "emobank/pearson:A": [55.01, 1.82],
    "emobank/pearson:D": [47.35, 3.67]}
- paper: cifm
  table: 9
  method: ce
  backbone: roberta
  average: 67.32
  scores: {stsb/spearman: [88.44, 0.42], stsb/pearson: [89.10, 0.37],
    claire/spearman: [51.45, 1.00], claire/pearson: [50.82, 1.36],
    "emobank/pearson:V": [80.37, 1.58], "emobank/pearson:A": [55.83, 0.68],
    "emobank/pearson:D": [49.96, 3.65]}
