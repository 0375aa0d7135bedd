from rcai.usercode.origins import check_arguments as check_arguments
