from rcai.evaluation.rollouts import chosen_task as chosen_task  # ALIAS
