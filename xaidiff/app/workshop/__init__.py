"""The workshop: the web page's "Your model" tab, for the person who started the server.

The tab is a form in front of four commands of the command line, which it calls *steps*. Each takes
the user's own image classifier and a folder of images. One execution of a step is a *run*.

    check   Looks for mistakes in the classifier's settings, such as a wrong normalisation of its
            input.
    audit   Finds what the classifier relies on, such as a watermark.
    repair  Fine-tunes a copy of the classifier to ignore some of those things.
    fit     Trains a network that edits images until the classifier changes its answer.

The tab is a Gradio app of its own, so that one guard covers all of it:
    routes        The secret token that guards the app, and the routes that send a run's files.
    tab           Puts the app together from the three panels.
    form_panel    The controls that describe the model and start a step.
    controls      What the panels share: how they handle events, and show errors.
    picker        A text box for a path, with a list of the folder's entries to choose from.
    runs_panel    The list of runs, and the chosen run's result.
    trial_panel   The controls that try a fitted network on single images.

These do the work, and know nothing of Gradio:
    form          Turns the form's fields into command-line arguments.
    wording       Rewrites the commands' messages, so that they name the form's fields.
    work_folder   Starts, stops and deletes runs, and keeps them on disk.
    run           One run's record, files and state.
    outcome       Says in sentences what a run has found.
    trial         Edits single images with the network that `fit` trained.
"""
